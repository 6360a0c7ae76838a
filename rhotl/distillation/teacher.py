"""Tunes and runs a Hugging Face encoder. No other module imports PyTorch."""

import contextlib
import itertools
import logging
import pathlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
import transformers

from rhotl.datasets.dataset import Examples
from rhotl.errors import RhotlError

logger = logging.getLogger(__name__)

_SORTED_BATCH_COUNT = 16  # Texts are sorted by length within this many batches, to save padding.
_HEAD_LEARNING_RATE = 1e-3
_WARMUP_FRACTION = 0.1
_MAX_UNKNOWN_FRACTION = 0.3

TokenIds = list[int]
ProgressCallback = Callable[[float], None]  # Takes the fraction of the work that is done.


class EncoderOptions(NamedTuple):
    """The defaults suit a few thousand texts and a laptop's memory."""

    batch_size: int = 16
    learning_rate: float = 8e-5  # Of the encoder's layers.
    max_tokens: int = 512  # A longer text is truncated.
    microbatch_tokens: int = 2048  # In one forward pass, which bounds memory.


class TeacherEncoder:
    """An encoder with a linear layer on the mean of its last hidden states.

    Args:
        directory: The encoder's configuration, tokenizer and safetensors weights.
        class_count: The size of the linear layer's output.
        tuned_fraction: The fraction of the layers to fine-tune, from the top.
        options: Batch sizes and the learning rate.
    """

    def __init__(
        self,
        directory: pathlib.Path,
        class_count: int,
        tuned_fraction: float,
        options: EncoderOptions | None = None,
    ) -> None:
        self.options = options or EncoderOptions()
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        self._device = accelerator or torch.device("cpu")
        local = {"local_files_only": True, "trust_remote_code": False}
        with _fork_rng(self._device):
            try:
                self._tokenizer = transformers.AutoTokenizer.from_pretrained(directory, **local)
                body, loading_info = transformers.AutoModel.from_pretrained(
                    directory,
                    use_safetensors=True,
                    dtype=torch.float32,
                    output_loading_info=True,
                    **local,
                )
            except Exception as error:  # Each kind of file fails in its own way.
                raise RhotlError(f"The teacher at {directory} cannot be opened: {error}") from error
            head = torch.nn.Linear(body.config.hidden_size, class_count)
        stacks = [module for module in body.modules() if isinstance(module, torch.nn.ModuleList)]
        if not stacks or body.config.is_encoder_decoder or self._tokenizer.pad_token_id is None:
            raise RhotlError(
                f"The teacher is a {body.config.model_type} model; give an encoder such as BERT."
            )
        _require_loaded_parameters(directory, body, loading_info["missing_keys"])
        _unfreeze_top_layers(body, stacks, tuned_fraction)
        self._model = torch.nn.ModuleDict({"body": body, "head": head}).to(self._device).eval()

    def fit(self, examples: Examples, epochs: int, on_progress: ProgressCallback) -> None:
        """Fine-tunes the head and the unfrozen layers.

        Args:
            examples: The texts and their targets.
            epochs: The number of passes over them.
            on_progress: Called before each step with the fraction of steps done.
        """
        logger.info(f"Tuning the teacher on {len(examples):,} texts, on {self._device}.")
        tokens = self._tokenize_texts(examples.texts)
        self._check_language(tokens)
        targets = torch.tensor(examples.targets, device=self._device)

        def compute_loss(rows: list[int]) -> torch.Tensor:
            logits = self._model["head"](self._pool_states([tokens[row] for row in rows]))
            return torch.nn.functional.cross_entropy(logits, targets[rows], reduction="sum")

        self._minimize_loss(compute_loss, tokens, epochs, on_progress)

    @torch.inference_mode()
    def compute_logits(self, texts: Sequence[str]) -> np.ndarray:
        """Returns `[texts, classes]`."""
        head = self._model["head"]
        return self._map_texts(
            lambda tokens: head(self._pool_states(tokens)), texts, head.out_features
        )

    @torch.inference_mode()
    def pool_input_embeddings(self, texts: Sequence[str]) -> np.ndarray:
        """Returns the mean input embedding of each text, `[texts, features]`."""
        embedding_layer = self._model["body"].get_input_embeddings()

        def pool_embeddings(tokens: Sequence[TokenIds]) -> torch.Tensor:
            ids, mask = self._pad_tokens([text[1:-1] or text for text in tokens])
            return _compute_masked_mean(embedding_layer(ids), mask)

        return self._map_texts(pool_embeddings, texts, embedding_layer.embedding_dim)

    @torch.inference_mode()
    def pool_hidden_states(self, texts: Sequence[str]) -> np.ndarray:
        """Returns the mean last hidden state of each text, `[texts, features]`."""
        return self._map_texts(self._pool_states, texts, self._model["head"].in_features)

    def get_trainable_weights(self) -> dict[str, np.ndarray]:
        """Returns the parameters that `fit` changes, by name."""
        named = self._model.named_parameters()
        return {
            name: weights.detach().cpu().numpy() for name, weights in named if weights.requires_grad
        }

    def load_weights(self, tuned_weights: Mapping[str, np.ndarray]) -> None:
        """Restores the result of `get_trainable_weights`."""
        tensors = {name: torch.tensor(array) for name, array in tuned_weights.items()}
        self._model.load_state_dict(tensors, strict=False)

    def release_device(self) -> None:
        """Returns the accelerator memory that PyTorch holds. The encoder is unusable afterwards."""
        self._model.to("meta")
        if self._device.type != "cpu":
            torch.get_device_module(self._device).empty_cache()

    def _minimize_loss(
        self,
        compute_loss: Callable[[list[int]], torch.Tensor],
        tokens: Sequence[TokenIds],
        epochs: int,
        on_progress: ProgressCallback,
    ) -> None:
        """`compute_loss` gives the summed loss of some rows of `tokens`."""
        batch_size, head = self.options.batch_size, self._model["head"]
        batches = [
            batch for epoch in range(epochs) for batch in _sample_batches(tokens, batch_size, epoch)
        ]
        body = [weights for weights in self._model["body"].parameters() if weights.requires_grad]
        groups = [
            {"params": body, "lr": self.options.learning_rate},
            {"params": head.parameters(), "lr": _HEAD_LEARNING_RATE},
        ]
        optimizer = torch.optim.AdamW(groups, fused=True)
        schedule = transformers.get_linear_schedule_with_warmup(
            optimizer, int(_WARMUP_FRACTION * len(batches)), len(batches)
        )
        self._model.train()
        with _fork_rng(self._device):
            for step, batch in enumerate(batches):
                on_progress(step / len(batches))
                for rows in self._split_microbatches(tokens, batch):
                    (compute_loss(rows) / batch_size).backward()
                torch.nn.utils.clip_grad_norm_([*body, *head.parameters()], 1.0)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
        self._model.eval()

    def _map_texts(
        self, function: Callable[[list[TokenIds]], torch.Tensor], texts: Sequence[str], width: int
    ) -> np.ndarray:
        tokens = self._tokenize_texts(texts)
        results = torch.empty((len(texts), width), device=self._device)
        for rows in self._split_microbatches(tokens, range(len(texts))):
            results[rows] = function([tokens[row] for row in rows])
        return results.cpu().numpy()

    def _tokenize_texts(self, texts: Sequence[str]) -> list[TokenIds]:
        limit = min(self.options.max_tokens, self._tokenizer.model_max_length)
        # RoBERTa's positions start at 2.
        positions = getattr(self._model["body"].config, "max_position_embeddings", limit + 2) - 2
        return self._tokenizer(
            [text.encode(errors="replace").decode() for text in texts],  # No lone surrogates.
            truncation=True,
            max_length=min(limit, positions),
            return_attention_mask=False,
            return_token_type_ids=False,
        )["input_ids"]

    def _check_language(self, tokens: Sequence[TokenIds]) -> None:
        unknown = sum(text.count(self._tokenizer.unk_token_id) for text in tokens)
        if (fraction := unknown / sum(map(len, tokens))) > _MAX_UNKNOWN_FRACTION:
            raise RhotlError(
                f"{fraction:.0%} of the texts' tokens are unknown to the teacher; choose a "
                "--teacher for their language, such as google-bert/bert-base-chinese or "
                "FacebookAI/roberta-base."
            )

    def _split_microbatches(
        self, tokens: Sequence[TokenIds], rows: Sequence[int]
    ) -> Iterator[list[int]]:
        """Yields `rows` in groups of similar length that, once padded, stay within the limit."""
        limit, token_count = self.options.microbatch_tokens, 0
        microbatch: list[int] = []
        for row in sorted(rows, key=lambda row: len(tokens[row])):
            length = len(tokens[row])
            padding = len(microbatch) * length - token_count
            if microbatch and ((len(microbatch) + 1) * length > limit or padding > limit // 8):
                yield microbatch
                microbatch, token_count = [], 0
            microbatch.append(row)
            token_count += length
        yield microbatch

    def _pad_tokens(self, tokens: Sequence[TokenIds]) -> tuple[torch.Tensor, torch.Tensor]:
        lengths = np.array(list(map(len, tokens)))
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(mask.shape, self._tokenizer.pad_token_id)
        ids[mask] = np.fromiter(itertools.chain.from_iterable(tokens), np.int64)
        return torch.tensor(ids, device=self._device), torch.tensor(mask, device=self._device)

    def _pool_states(self, tokens: Sequence[TokenIds]) -> torch.Tensor:
        ids, mask = self._pad_tokens(tokens)
        use_bfloat16 = self._device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        with torch.autocast("cuda", torch.bfloat16) if use_bfloat16 else contextlib.nullcontext():
            outputs = self._model["body"](input_ids=ids, attention_mask=mask.long())
        return _compute_masked_mean(outputs.last_hidden_state.float(), mask)


def _compute_masked_mean(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return (values * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def _require_loaded_parameters(
    directory: pathlib.Path, body: torch.nn.Module, missing_keys: Collection[str]
) -> None:
    """transformers initializes a missing parameter at random. Only the pooler's are never used."""
    names = [name for name, _ in body.named_parameters() if not name.startswith("pooler.")]
    if missing := [name for name in names if name in missing_keys]:
        raise RhotlError(
            f"The teacher's checkpoint at {directory} lacks {len(missing)} of the {len(names)} "
            f"parameters of a {type(body).__name__}, such as {missing[0]}. Give a checkpoint "
            "that save_pretrained wrote for the model_type in its config.json."
        )


def _unfreeze_top_layers(
    body: torch.nn.Module, stacks: Sequence[torch.nn.ModuleList], fraction: float
) -> None:
    """A positive `fraction` unfreezes at least one layer: ALBERT has only one, which it repeats."""
    layer_count = max(map(len, stacks))
    tuned_count = max(round(fraction * layer_count), int(fraction > 0))
    body.requires_grad_(False)
    for stack in stacks:  # XLM has one list for each kind of sublayer.
        if len(stack) == layer_count:
            stack[layer_count - tuned_count :].requires_grad_(True)


def _sample_batches(tokens: Sequence[TokenIds], batch_size: int, epoch: int) -> list[list[int]]:
    rng = np.random.default_rng(epoch)
    shuffled, size = rng.permutation(len(tokens)).tolist(), batch_size * _SORTED_BATCH_COUNT
    order = [
        row
        for start in range(0, len(tokens), size)
        for row in sorted(shuffled[start : start + size], key=lambda row: len(tokens[row]))
    ]
    starts = rng.permutation(range(0, len(tokens), batch_size))
    return [order[start : start + batch_size] for start in starts]


@contextlib.contextmanager
def _fork_rng(device: torch.device) -> Iterator[None]:
    """Seeds PyTorch's generators, and restores the caller's states on exit."""
    indices = range(0 if device.type == "cpu" else torch.accelerator.device_count())
    with torch.random.fork_rng(devices=indices, device_type=device.type):
        torch.manual_seed(0)
        yield
