import random

import pytest

from rhotl.text.detection import detect_language, detect_text_languages, is_placeholder

TEXTS_BY_LANGUAGE = {
    "zh": [
        "好",
        "房間很乾淨",
        "iPhone 15 Pro Max 很好",
        "Samsung Galaxy Note Ultra 差",
        "很好 very good",
        "好吃の店(๑•̀ㅂ•́)و✧(・ω・)",
        "见 https://example.com/this/is/the/best/page 不错",
    ],
    "en": [
        "meh",
        "Gr8 phone, luv it",
        "terible servise, nevr agian",
        "The crème brûlée at Café de Flore was lovely",
        "The 小笼包 here were the best we had in town",
        "The борщ was good",
        "@小明 great phone",
        "I've had déjà vu with this clichéd film",
    ],
    "other": [
        "部屋が綺麗で、朝食も最高でした",
        "最高です",
        "サービス最高",
        "iPhone 정말 좋아요",
        "Очень хороший hotel",
        "خدمة سيئة",
        "ดีมาก",
        "बहुत अच्छा",
        "Le service est excellent",
        "Très bon restaurant",
        "Das Hotel war super",
        "Die Batterie war nach zwei Tagen leer",
        "No me gusta",
        "El hotel es terrible",
        "Prodotto ottimo",
        "Sản phẩm rất tốt",
    ],
    None: ["", "👍👍", "10/10 !!", "@bob 😀"],
}


@pytest.mark.parametrize("language", TEXTS_BY_LANGUAGE)
def test_text_language(language):
    texts = TEXTS_BY_LANGUAGE[language]
    detected = dict(zip(texts, detect_text_languages(texts), strict=True))
    assert detected == dict.fromkeys(texts, language)


def test_language_is_independent_of_other_texts():
    texts = [text for group in TEXTS_BY_LANGUAGE.values() for text in group]
    random.Random(0).shuffle(texts)
    assert detect_text_languages(texts) == [detect_text_languages([text])[0] for text in texts]


def test_majority_language():
    assert detect_language(["iPhone 15 Pro Max 很好用", "Huawei Mate 不错", "OK"]) == "zh"
    assert detect_language(["The 小笼包 here were the best we had in town", "Great"]) == "en"


@pytest.mark.parametrize(
    "text",
    [
        *["此用户没有填写评价。", "此用戶沒有填寫評價", "该用户未填写评价内容", "系统默认好评"],
        *[
            "评价方未及时做出评价，系统默认好评！",
            "暂无评论",
            "用户未点评",
            "此 用户 没有 填写 评论",
        ],
        *["N/A", "#N/A", "ｎ／ａ", "#VALUE!", "null", "&lt;NA&gt;", "[deleted]", "(no comment)"],
        *["No review text", "This user did not leave a comment.", "Rating only"],
    ],
)
def test_placeholder_detection(text):
    assert is_placeholder(text)


@pytest.mark.parametrize(
    "text",
    ["", "!!", "👍", "好评", "没有内容", "不想默认好评，太差了", "No", "Value", "No response"],
)
def test_review_is_not_placeholder(text):
    assert not is_placeholder(text)
