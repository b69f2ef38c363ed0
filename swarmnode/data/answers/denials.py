"""Recognises prose that denies the answer beside it, as in "it is not \\boxed{17}" or "\\boxed{17} is wrong".

Worked solutions are full of negations that deny nothing ("those who did not come number \\boxed{17}"), so
only words that bear on the answer itself count.
"""

import re

_MAX_ANSWER_CHARACTERS = 200  # longer answers are not searched for repeats in the text after them
_NOT = r"(?:\bnot|\bnever|\bcannot|n['\u2019]t)"
_ADVERB = r"(?:(?:\w+ly|also|still|just|quite|all|of course) )?"
_BAD = (
    r"(?:wrong|incorrect|false|untrue|invalid|impossible|mistaken|erroneous|bogus|nonsense|unlikely|ruled out"
    r"|rejected|an? (?:mistake|error|lie|joke|trap|guess)|too (?:low|high|small|big|large|few|many|much))"
)
_GOOD = r"(?:right|correct|true|valid|it|possible|(?:the|my|our) (?:\w+ )?(?:answer|result|solution))"
_VERDICT = (
    rf"(?:(?: is| was|['\u2019]s| (?:would|must) be| seems| looks) {_ADVERB}{_BAD}"
    rf"|(?: is| was|['\u2019]s| can?| could| would)? ?{_ADVERB}{_NOT} (?:be )?{_ADVERB}{_GOOD}"
    rf"| (?:does|did) ?{_NOT} (?:work|fit|hold)| fails)\b"
)
_MARKUP = re.compile(r"[$*_`\"]|\\[()\[\]]|\\text\w*\{|\}")
_CLAUSE = r"(?:(?![.!?;,] |\b(?:so|but|thus|hence|therefore)\b).)"
_LEAD_UPS = (
    rf"{_NOT}(?: {_ADVERB}(?:be|equal(?: to)?|get|say|answer|choose|pick))?(?: \w+ly)?(?: option| choice)?",
    r"\b(?:any|every)\w*(?: \w+)? (?:but|besides)|\b(?:other|rather) than|\binstead of|\bexcept(?: for)?",
    r"\b(?:answer|it) is (?:more|less|greater|larger|smaller|higher|lower) than",
    r"\b(?:apart|different|differs|far) from|\b(?:reject|exclude|rule out|avoid)",
    r"\\neq?|\\not ?=|(?<![\d)])!=|\u2260",  # "5!=" holds a factorial
    r"\b(?:maybe|perhaps|possibly)(?: it is| it['\u2019]s| the)?",
    r"\b(?:might|may|(?:answer|^it|[.,] it) could) be",
    r"\b(?:wrong|incorrect|false|mistaken|bad) (?:answer|result|value)(?: is| would be)?",
    r"\b(?:an?|the|one) (?:wrong|incorrect|false|mistaken|bad)|^(?:wrong|incorrect)",  # before "answer is"
    rf"(?:\b(?:do|would) ?{_NOT} (?:think|believe|say)|\bI (?:doubt|deny)|\bno way){_CLAUSE}*",
    rf"(?:{_NOT} (?:true|sure|the case)|\b(?:false|untrue|unlikely|wrong to say)) (?:that|if){_CLAUSE}*",
)
_DENIAL_BEFORE = re.compile(rf"(?:{'|'.join(_LEAD_UPS)})[: ]*\Z", re.IGNORECASE)
_PAUSE = r"[ .,;:!?(\u2013\u2014-]*(?:(?:but|no|wait|actually|however|oops|hmm)[,.!]? ){0,3}"
_DENIAL_AFTER = re.compile(
    rf"(?: [^\W\d]+s)?(?:{_VERDICT}|{_PAUSE}(?:which|that|this|it)(?: answer| result)?{_VERDICT}"
    rf"|{_PAUSE}(?:(?:they|you) are )?(?:{_BAD}|not|no|nope|or not|not really)[.!)]*\Z)",
    re.IGNORECASE,
)
_RETRACTION = re.compile(
    rf"\b(?:(?:my|this|that|the above) (?:final )?answer{_VERDICT}|just kidding|scratch that"
    rf"|I take (?:that|it) back|(?:no|wait|oops|sorry)[,.!] (?:that|this){_VERDICT})",
    re.IGNORECASE,
)
# Where the question is "Which of these is false?", "C is false" explains the answer C.
_OF_A_STATEMENT = r" is (?:false|untrue|incorrect|invalid|impossible|not (?:true|correct|valid|possible))"


def is_denied(before: str) -> bool:
    """Whether the text that leads up to an answer denies it, or only offers it as a possibility."""
    return bool(_DENIAL_BEFORE.search(_as_prose(before)))


def is_taken_back(answer: str, after: str) -> bool:
    """Whether the text after a completion's last answer says that this answer is wrong."""
    if not after:
        return False
    after = _as_prose(after)
    named = re.escape(_as_prose(answer[:_MAX_ANSWER_CHARACTERS]))
    unless = f"(?!{_OF_A_STATEMENT})" if re.fullmatch("[A-J]", answer) else ""
    by_name = (
        rf"(?<![\w.,/-]){named}{unless}{_VERDICT}"
        rf"|\b(?:[Ii]t|answer) (?:is|can) ?{_NOT} (?:be )?{named}(?![\w/]|[.,]\d)"
    )
    return bool(_DENIAL_AFTER.match(after) or _RETRACTION.search(after) or re.search(by_name, after))


def _as_prose(text: str) -> str:
    return re.sub(r"\s+", " ", _MARKUP.sub("", text)).rstrip()
