"""The vocabulary of the starter tasks. Changing a list changes every task that draws from it."""


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


NAMES = _words(
    "Adam Alice Amir Anna Ben Carl Chen Clara Dan Diana Emma Eric Eva Felix Grace Hugo Ivan Jack Jane Kate "
    "Leo Lily Luis Maria Max Mia Nina Noah Omar Paul Peter Rosa Ruth Sam Sara Tina Tom Vera Will Zoe"
)
THINGS = _words(
    "ball bell book bottle box brush candle card coin cup drum flag fork hat kite key lamp map mug "
    "pen plate ring rope shell sock spoon stamp stone ticket whistle"
)
MONTHS = _words("January February March April May June July August September October November December")
