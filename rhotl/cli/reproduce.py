"""usage: rhotl reproduce --table=NAME[,NAME]... [--output=DIR]

Reruns tables and figures of the two papers, and writes each beside the published one. Finished
runs are kept in DIR/cache, so the same command resumes after an interruption; DIR/reports is
rewritten from them, and DIR/reports/runs.csv lists them all for --import_runs.
With no --table, lists the names.
"""

import dataclasses
import math
from typing import Any

from rhotl.config import Settings, define_setting
from rhotl.errors import RhotlError


@dataclasses.dataclass(frozen=True)
class ReproduceFlags(Settings):
    table: tuple[str, ...] = define_setting((), "Studies, in the order to run them, or all.")
    output: str | None = define_setting(
        None, "Directory for runs and reports; runs/studies if unset."
    )
    seeds: int = define_setting(3, "Runs of each network on a fixed split.", minimum=1, maximum=100)
    jobs: int = define_setting(1, "Processes that train at once.", minimum=1, maximum=256)
    together: int = define_setting(
        1, "Seeds or folds that a process trains under vmap.", minimum=1, maximum=64
    )
    minutes: float | None = define_setting(None, "Time limit for starting new runs.", minimum=0)
    search: bool = define_setting(
        True, "Search settings where a paper does; if off, use the preset's."
    )
    report_only: bool = define_setting(False, "Train nothing; report the runs that are cached.")
    import_runs: tuple[str, ...] = define_setting(
        (), "A reports/runs.csv whose runs are added to the cache."
    )
    toy: bool = define_setting(False, "Tiny networks on the shipped sample, as a smoke test.")
    embeddings: str | None = define_setting(
        None, "English vectors, with senses, from `rhotl embed`."
    )
    control_embeddings: str | None = define_setting(
        None, "The same with one sense, for the control."
    )


FLAGS = (ReproduceFlags,)


def run_command(arguments: list[str], flag_values: dict[str, Any]) -> None:
    flags = ReproduceFlags(**flag_values)
    from rhotl.reproduction.catalogue import STUDIES
    from rhotl.reproduction.runner import reproduce_studies

    if not (names := [name for value in (*flags.table, *arguments) for name in value.split(",")]):
        print(*(f"{name:11}{study.title}" for name, study in STUDIES.items()), sep="\n")
        return
    embedding_paths = {
        flag: path for flag, path in flag_values.items() if flag.endswith("embeddings")
    }
    output = flags.output or ("runs/toy_studies" if flags.toy else "runs/studies")
    minutes = math.inf if flags.minutes is None else flags.minutes
    result = reproduce_studies(
        names,
        output,
        seeds=flags.seeds,
        toy=flags.toy,
        search=flags.search,
        embedding_paths=embedding_paths,
        jobs=flags.jobs,
        vmap_size=flags.together,
        minutes=0 if flags.report_only else minutes,
        import_runs=flags.import_runs,
    )
    if len(result.reports) == 1:
        print(*result.reports.values())
    print(f"Reports are in {result.report_directory}")
    if result.missing_run_count:
        print(
            f"At least {result.missing_run_count:,} runs are missing; rerun the command to resume."
        )
    if result.failures:
        raise RhotlError(f"{len(result.failures)} failed. The first: {result.failures[0]}")
