"""The words and signs around an answer in other languages, so that the checks treat them as English ones.

The languages are MGSM's, with Italian, Korean and Portuguese. The words are model-written.
"""

import re
import unicodedata

# What introduces an answer: a word for it, and then a colon or a word for "is".
_ANSWER = (
    "antwort|ergebnis|lösung|réponse|résultat|respuesta|resultado|resposta|risposta|risultato|ответ|jibu"
    "|উত্তর(?:টি)?|సమాధానం"
)
_IS = "ist|lautet|beträgt|est|es|é|è|равен|ni|হলো|হল"
_ARTICLE = "die|das|der|la|le|el|a|o|il"
_FINAL = "finale?|richtige|endgültige|correcte?a?|окончательный"
ANSWER_MARKER = (
    rf"(?<!\w)(?:{_ANSWER})(?: (?:{_FINAL}))?\**(?: (?:{_IS})(?!\w)\**(?: ?:)?| ?:| \u2014|(?= \d))"
    r"|(?:答案|答え|答|回答|정답|คำตอบ)\**(?:是|为|為|は|은|คือ| ?[:\uff1a])[:\uff1a、]?"
)
LEAD_IN = rf"(?:(?:{_ARTICLE}|{_FINAL}) |最终|最終|所以){{0,2}}(?:{ANSWER_MARKER})"
FULL_STOPS = ("\u3002", "\uff0e", "\u0964")
ENDINGS = ("です", "입니다", "だ")  # "it is", after the answer

# Before each semicolon stands the English, and then its translations.
_WORDS = """
or oder ou o или au অথবা లేదా 或者 或 または か 또는 หรือ;
not nicht kein keine pas non não не нет si sio না নয় కాదు 不是 不 ではない ではありません
    じゃない 아니 ไม่;
maybe vielleicht peut-être quizás talvez forse возможно labda 可能 也许 たぶん 아마
    อาจ;
wrong falsch faux fausse incorrecto incorrecta errado sbagliato неверно 错 間違;
least mindestens moins menos almeno минимум 至少 以上 超过 大于 이상;
most höchstens максимум 至多 最多 以下 小于 未満 이하;
minus минус 负 マイナス;
half halb demi medio половина 半;
thousand tausend mille mil тысяч тысячи тысяча elfu হাজার 千 百 천 พัน;
million millionen millones millón milhões milioni milliarden milliards
    миллион миллиона миллионов 万 萬 亿 億 만 ล้าน;
percent prozent pourcent процентов процента パーセント;
mm 毫米 ミリ мм;
cm 厘米 センチメートル センチ см zentimeter centimètres centímetros сантиметров;
km 千米 公里 キロメートル км kilomètres kilómetros километров;
m 米 メートル м метров метра mètres metros;
kg 千克 公斤 キログラム кг kilogramm kilogrammes kilogramos килограммов;
g 克 グラム gramm grammes gramos граммов;
ml 毫升 мл;
l 升 リットル л litros литров;
sec 秒 секунд sekunden secondes segundos;
min 分钟 分間 минут минуты minuten minutos dakika นาที;
hr 小时 時間 часов часа stunden heures horas saa ชั่วโมง;
day 天 日間 дней дня tage jours días dias siku วัน;
week 周 週間 недель wochen semaines semanas;
month 个月 か月 ヶ月 месяцев monate mois meses;
year 年 лет года jahre ans años anos;
usd 美元 ドル долларов доллара dólares dola ดอลลาร์ ডলার;
eur 欧元 ユーロ евро
"""
_ENGLISH = {word: row.split()[0] for row in _WORDS.split(";") for word in row.split()[1:]}
# Scripts that put no spaces between words: Thai, kana, Han and Hangul.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_FOREIGN_WORD = re.compile(
    "|".join(
        word if re.match(f"[{UNSPACED}]", word) else rf"(?<![^\W\d]){word}(?![^\W\d])"
        for word in sorted(_ENGLISH, key=len, reverse=True)
    ),
    re.IGNORECASE,
)
_COMMON_ENGLISH = re.compile(r"\b(?:the|is|are|of|how|what|which|and|to|if|find)\b", re.IGNORECASE)
_COMMON_FOREIGN = re.compile(
    r"\b(?:wie|viele?|ist|und|combien|est|de|la|cu[aá]nt[oa]s?|quant[oaie]s?|ngapi|na|ya)\b|[^\W\d\0-\u03ff]",
    re.IGNORECASE,
)
_GROUPED_BY_SPACES = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:[ \u202f]\d{3})+(?!\d)")
_GROUPED = re.compile(rf"{_GROUPED_BY_SPACES.pattern}|(?<![\d.,])[1-9]\d{{0,2}}(?:\.\d{{3}})+(?!\d)")
_DECIMAL_COMMA = re.compile(r"(?<![\d.,])(\d+),(\d{1,2})(?![\d,])")
_NOUN = re.compile(r"(?<=\d) ?((?:[^\x00-\x40\[-`{-\xbf]+ ?){1,2})\.?\Z")


def is_foreign(question: str) -> bool:
    """Whether a question is in another language than English."""
    return len(_COMMON_FOREIGN.findall(question)) > len(_COMMON_ENGLISH.findall(question))


def with_plain_signs(text: str) -> str:
    """Full-width letters and signs, and the digits of any script, as ASCII."""

    def plain(character: str) -> str:
        if "\uff01" <= character <= "\uff5e":
            return chr(ord(character) - 0xFEE0)
        return str(unicodedata.decimal(character, character))

    return text if text.isascii() else "".join(map(plain, text))


def with_english_numbers(answer: str, truth: str) -> str:
    """Respells 3,5 as 3.5 and 1 250 as 1250. Where the true answer has no point, 70.000 is 70000 too."""
    answer = (_GROUPED_BY_SPACES if "." in truth else _GROUPED).sub(
        lambda found: re.sub(r"\D", "", found[0]), answer
    )
    return answer if "," in truth else _DECIMAL_COMMA.sub(r"\1.\2", answer)


def in_english(answer: str) -> str:
    """A short answer with its known words translated.

    One or two unknown words after the number are taken for what it counts, and dropped.
    """
    translated = _FOREIGN_WORD.sub(lambda found: f" {_ENGLISH.get(found[0].lower(), found[0])} ", answer)
    if not (noun := _NOUN.search(translated := " ".join(translated.split()))):
        return translated
    known = [word for word in noun[1].split() if word in _ENGLISH.values()]
    return " ".join([translated[: noun.start()], *known])
