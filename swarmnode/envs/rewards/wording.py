"""Decides whether a reply asserts a number, given the words around it: "She has 17 apples left" does.

A number can be denied in endless ways, so no list of denials would be complete. Instead, each word must be
known to be harmless, or stand where only a noun or a plain verb can.
"""

import re
from collections.abc import Sequence


def _word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Words that change the value, deny it, or offer another.
QUALIFIERS = re.compile(
    r"(?<![^\W\d])(?:or|nor|not|no|never|neither|either|cannot|nobody|maybe|perhaps|possibly|except|unless"
    r"|between|least|most|too (?:low|high|small|big|large|few|many|much)"
    r"|(?:(?:more|less|fewer|greater|larger|smaller|other) than|over|under|above|below|up to)(?= ?\W?\d)"
    r"|(?:any|every)\w* (?:but|besides)|plus|minus|negative|half|halves|thirds?|tenths|twice|dozens?"
    r"|(?:hundred|thousand|(?:m|b|tr)illion)(?:th)?s?|lakhs?|crores?|squared|cubed|root|factorial|pi|\u03c0"
    r"|and (?:an?|one|two|three|four|five|six|seven|eight|nine|ten))\b|n['\u2019]t\b",
    re.IGNORECASE,
)
# Phrases that, just before a number, refer to a different number or make the number a mere possibility.
_CHANGES_NUMBER = re.compile(
    r"\b(?:but|than|over|under|above|below|before|after|from|besides|without|almost|nearly|double|triple|times"
    r"|(?:square|cube|multiple|factor) of|(?:you|they|some) (?:think|say)"
    r"|(?:up|close|next) to|(?:might|may|could) (?:be|have|equal))\Z"
)
# Words that deny a number, unless the question is about them: "How many wrong turns did he take?"
_DOUBT = re.compile(
    r"wrong\w*|incorrect\w*|false\w*|untrue|invalid|impossible|unlikely|mistak\w+|errors?|erroneous\w*|bad|worst"
    r"|fake|bogus|trap|decoy|lies?|jokes?|myths?|opposite|den(?:y|ies|ied)|doubt\w*|reject\w*|exclud\w+|avoid\w*"
    r"|disput\w+|refut\w+|fail\w*|miss(?:es|ed)|guess\w*|claim\w*|possib\w+|candidates?|options?|alternatives?"
    r"|lied|differs|exceeds|best|tops|upwards?|onwards?|quarters|(?:four|fif|six|seven|eigh|nin)ths"
)
_NUMBER_WORD = re.compile(
    r"\w+teen|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty"
)
_LINKING_VERBS = _word_set("is are was were be been equals equal has have had")
_AUXILIARIES = _LINKING_VERBS | {"will", "would", "can", "to", "also", "now", "still"}
_COPULAS = _word_set("is are was were be seems looks")
_COMPARING = _word_set("than more less fewer other first last next")
_PEOPLE = _word_set("he she they we you")
_BEFORE_A_NOUN = _word_set("a an the his her their its each every per of in on at for to from with")
_HARMLESS = _word_set(
    """
    it this that there these those them him i s my our and as by so thus hence therefore then now still also
    just only exactly about around approximately approx will would should must can do does did get gets got
    give gives make makes made need needs take takes come comes think answer result solution value number
    total sum difference product amount count final correct right left remaining altogether overall all both
    together combined more less fewer extra additional other next last first old long tall wide high deep
    away ago square cubic sq st nd rd th people children men women fish sheep change yes ok sure than
    compared further farther could finally who which time worth person remain since without after before
    believe obviously clearly certainly definitely output response geese mice teeth deer cattle dice
    """
)
# Between semicolons stand the spellings of one unit, without the plural's "s".
_UNIT_SPELLINGS = (
    "mm millimeter millimetre; cm centimeter centimetre; m meter metre; km kilometer kilometre; "
    "inch inche; ft foot feet; yd yard; mi mile; mg milligram; g gram; kg kilogram kilo; oz ounce; "
    "lb pound; ml milliliter millilitre; l liter litre; gal gallon; s sec second; min minute; h hr hour; "
    "day; week; month; yr year; mph; kph; usd dollar; cent; eur euro; deg degree; rad radian"
)
_UNITS = {spelling: row.split()[0] for row in _UNIT_SPELLINGS.split("; ") for spelling in row.split()}
_WORD = re.compile(r"[^\W\d_]+")
_UNIT_AND_POWER = re.compile(r"([A-Za-z]+) ?(?:\^\{?(\d)\}?)?")
_COMPOUND_UNIT = re.compile(r"[\d}] ((?:[A-Za-z]+ ?(?:\^\{?\d\}?)? ?(?:/ ?|\Z))++)\Z")
_LONGEST_UNIT = 40
_PLURAL = re.compile(r"\w+[^siu]s")
_NUMBER = "#"  # stands for the number in a list of words
_STEM_LETTERS = 4
_MAX_UNKNOWN_WORDS = 3


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def unit_of(after: str) -> str:
    """The unit of measure that `after` begins with, in one spelling, or "" if it begins with none."""
    return _unit(next(iter(words_of(after)), ""))


def compound_unit(answer: str) -> str:
    """The unit that ends an answer, such as "cm^2" or "m/s", in one spelling. "" if it ends with none."""
    found = _COMPOUND_UNIT.search(answer[-_LONGEST_UNIT:])
    parts = (
        [(_unit(word.lower()), power) for word, power in _UNIT_AND_POWER.findall(found[1])] if found else []
    )
    return "/".join(unit + power for unit, power in parts) if all(unit for unit, _ in parts) else ""


def is_asserted(before: str, after: str, question: str, is_one: bool = False) -> bool:
    """Whether the reply `before` + number + `after` states that number. The caller checks QUALIFIERS.

    `is_one` says that the number is 1, so the noun that it counts is singular.
    """
    leading, trailing = words_of(before), words_of(after)
    if not (leading or trailing):
        return True
    if (
        changes_next_number(before)
        or has_doubts(before, after, question)
        or _offers_another_number(leading, trailing)
    ):
        return False
    if trailing and trailing[0] in _COPULAS and _COMPARING.intersection(trailing) - set(words_of(question)):
        return False  # as in "17 is less than the answer"
    stems = {word[:_STEM_LETTERS] for word in words_of(question)}
    unknown = {word for word in (*leading, *trailing) if not _is_known(word, stems)}
    return (
        len(unknown) <= _MAX_UNKNOWN_WORDS
        and _introduces(leading, unknown)
        and _describes(trailing, unknown, is_one)
    )


def changes_next_number(before: str) -> bool:
    """Whether `before` changes the meaning of the number that follows, as "the one after" and "almost" do."""
    return bool(_CHANGES_NUMBER.search(" ".join(words_of(before))))


def has_doubts(before: str, after: str, question: str) -> bool:
    """Whether the words around a number include one like "wrong", other than as the question's topic."""
    said, asked = ["", *words_of(before), _NUMBER, *words_of(after), ""], set(words_of(question))
    for previous, word, following in zip(said, said[1:], said[2:], strict=False):
        # The word judges the number, as in "is wrong" or "wrong: 17".
        is_verdict = previous in _COPULAS or following in (_NUMBER, "answer")
        if _DOUBT.fullmatch(word) and (is_verdict or word not in asked):
            return True
    return False


def _offers_another_number(leading: Sequence[str], trailing: Sequence[str]) -> bool:
    """Whether a second number is offered in words, as in "17 to twenty" but not in "17 in two days"."""
    nearest = [word for word in leading if word != "and"][-1:] + list(trailing[:1])
    return any(map(_NUMBER_WORD.fullmatch, [*nearest, *trailing[-1:]]))


def _unit(word: str) -> str:
    return _UNITS.get(word) or (_UNITS.get(word.removesuffix("s"), "") if len(word) > 2 else "")


def _is_known(word: str, stems: set[str]) -> bool:
    is_listed = any(word in listed for listed in (_HARMLESS, _LINKING_VERBS, _PEOPLE, _BEFORE_A_NOUN))
    return is_listed or bool(_unit(word) or _NUMBER_WORD.fullmatch(word)) or word[:_STEM_LETTERS] in stems


def _introduces(words: Sequence[str], unknown: set[str]) -> bool:
    """Whether the words before a number assert it, as "She bought 17" does and "The answer exceeds 17" not.

    An unknown word may be in the subject ("The revenue is"), or be the verb of a person or a thing.
    """
    last_link = max((place for place, word in enumerate(words) if word in _LINKING_VERBS), default=-1)
    for place, word in enumerate(words):
        if word not in unknown or len(word) == 1:  # a single letter names a variable
            continue
        earlier = [other for other in words[:place] if other not in _AUXILIARIES]
        if not earlier or "i" in earlier:
            return False
        has_actor = earlier[-1] not in _HARMLESS | _BEFORE_A_NOUN | unknown and len(earlier[-1]) > 1
        if not (place < last_link or (has_actor and words[place - 1] not in _COPULAS)):
            return False
    return True


def _describes(words: Sequence[str], unknown: set[str], is_one: bool) -> bool:
    """Whether the words after a number only describe it.

    An unknown word may name what is counted ("red apples"), what happened ("sold") or a place ("at school").
    No unknown word may follow "is", where it could deny the number.
    """
    for place, word in enumerate(words):
        if word not in unknown:
            continue
        if place > 0 and words[0] not in _COPULAS and "is" not in words and word.endswith(("ed", "ing")):
            continue
        is_counted = any(map(_PLURAL.fullmatch, words[place : place + 3])) or (is_one and place == 0)
        is_circumstance = not _BEFORE_A_NOUN.isdisjoint(words[max(place - 2, 0) : place])
        if not (is_counted or is_circumstance) or not _COPULAS.isdisjoint(words[max(place - 4, 0) : place]):
            return False
    return True
