"""Files that are not UTF-8 are read right, or refused with the flag that settles it."""

import pytest

from swarmnode.data.import_state import ImportState
from swarmnode.data.readers.encoding import open_text
from swarmnode.errors import SwarmnodeError

ENGLISH = "".join(f"What is the capital of country {n}?,city {n}\n" for n in range(2000))


@pytest.fixture
def read(tmp_path):
    def text_of(data, encoding=None):
        (tmp_path / "a.csv").write_bytes(data)
        with open_text(tmp_path / "a.csv", ImportState("a.csv", encoding=encoding)) as file:
            return file.read()

    return text_of


@pytest.mark.parametrize("above", ["", ENGLISH], ids=["short", "after English rows"])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Où est la crème?,à côté", "cp1252"),
        ("¿Qué año?,mañana", "cp1252"),
        ("Price?,£5 or 6 €", "cp1252"),
        ("Žlutý kůň?,příliš těžký", "cp1250"),
        ("Gdzie są książki?,na półce", "cp1250"),
        ("Столица России?,Москва", "cp1251"),
        ("Πρωτεύουσα της Ελλάδας;,Αθήνα", "cp1253"),
        ("日本の首都はどこですか,東京です", "cp932"),
        ("Живши,2", "cp1251"),
        ("Café,1", "utf-16"),
        ("Café,1", "utf-32-be"),
    ],
)
def test_an_ordinary_file_is_read_right(above, text, encoding, read):
    text = f"question,answer\n{above}{text}\n"
    assert read(text.encode(encoding)) == text


def test_an_unclear_file_is_refused_until_the_flag_names_its_encoding(read):
    text = "question,answer\nWater?,apă\nCountry?,ţară\n"
    with pytest.raises(
        SwarmnodeError, match=r"a\.csv is not UTF-8, and its encoding is unclear: .* --encoding"
    ):
        read(text.encode("cp1250"))
    assert read(text.encode("cp1250"), "windows-1250") == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_flag_leaves_a_unicode_file_alone(encoding, read):
    assert read("stone?,kő\n".encode(encoding), "windows-1250") == "stone?,kő\n"


@pytest.mark.parametrize(
    ("data", "encoding", "message"),
    [
        ("a,é\n".encode() * 3 + "b,é\n".encode("cp1252"), None, "line 4: the text is damaged"),
        ("a,1\n".encode("utf-8-sig") + b"b,\xe9\n", None, "line 2: the text is not valid utf-8"),
        (b"a,1\nb,\x81\n", "windows-1252", "line 2: the text is not valid windows-1252"),
        (b"a,1\n", "klingon", "--encoding cannot be 'klingon'"),
        (b"a,1\n", "base64", "--encoding cannot be 'base64'"),
    ],
)
def test_damaged_text_and_a_wrong_flag_are_named(data, encoding, message, read):
    with pytest.raises(SwarmnodeError, match=message):
        read(data, encoding)
