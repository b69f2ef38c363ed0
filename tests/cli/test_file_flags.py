"""A home remembers how its task files were read, for later files like them."""

import pytest
from click.testing import CliRunner

from swarmnode.cli.main import cli
from swarmnode.config.settings import Settings
from swarmnode.errors import SwarmnodeError
from swarmnode.eval.questions import choose_questions
from swarmnode.node.startup.remembered import recall
from swarmnode.storage.home import Home
from swarmnode.swarm.organising.file_flags import recall_file_flags


def table(header):
    """Detection would take the columns question and answer, if the header has them."""
    return f"{header}\n" + "".join(f"Ticket {n},team {n % 3},Question {n},{n}\n" for n in range(40))


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "club")


@pytest.fixture
def swarmnode(home, save):
    def run(*words):
        result = CliRunner().invoke(cli, [*words, "--home", str(home.path)], catch_exceptions=False)
        return result.output

    first = save("first.csv", table("subject,team,question,answer"))
    run("create", "club", "--tasks", first, "--question-column", "subject", "--answer-column", "team")
    return run


def test_update_reads_a_new_file_with_the_homes_columns_unless_told_otherwise(swarmnode, save):
    second = save("second.csv", table("subject,team,question,answer"))
    assert "the columns used are subject, team" in swarmnode("update", "--tasks", second)
    said = swarmnode("update", "--tasks", second, "--answer-column", "answer")
    assert "As before: --question-column subject." in said and "the columns used are subject, answer" in said
    assert "task files: --answer-column answer --question-column subject" in swarmnode("settings")


def test_a_file_without_those_columns_is_read_by_detection(swarmnode, save):
    said = swarmnode("update", "--tasks", save("other.csv", table("note,owner,question,answer")))
    assert "the columns used are question, answer" in said and "As before" not in said
    assert "task files: no flags" in swarmnode("settings")


def test_forgotten_columns_are_detected_again(swarmnode, save):
    swarmnode("settings", "--forget", "question-column", "--forget", "answer-column")
    said = swarmnode("update", "--tasks", save("second.csv", table("subject,team,question,answer")))
    assert "the columns used are question, answer" in said


def test_eval_join_and_predict_use_the_homes_columns(swarmnode, home, save):
    test = save("test.csv", table("subject,team,question,answer"))
    _, questions, _ = choose_questions(Settings(home=home.path, tasks=test), home, None)
    assert (questions[1].text, questions[1].answer) == ("Ticket 1", "team 1")

    settings, saved = recall("join", {"home": home.path, "tasks": test}, None)
    assert saved.with_file_flags(settings).answer_column == "team"
    settings, saved = recall("join", {"home": home.path, "tasks": test}, save("node.toml", ""))
    assert saved.with_file_flags(settings).answer_column is None

    unlabelled = save("new.csv", "id,subject\n1,Ticket 1\n")
    assert recall_file_flags(Settings(), home, [unlabelled], "predict").question_column == "subject"


def test_an_answer_check_alone_holds_for_test_rows_but_not_for_new_training_files(swarmnode, home, save):
    rows = save("other.csv", table("note,owner,question,answer"))
    swarmnode("update", "--tasks", rows, "--answer-check", "exact")
    assert recall_file_flags(Settings(), home, [rows], "test").answer_check == "exact"
    assert recall_file_flags(Settings(), home, [rows], "train").answer_check == "auto"


def test_a_missing_file_is_still_named_as_missing(swarmnode):
    with pytest.raises(SwarmnodeError, match=r"no such file as absent\.csv"):
        swarmnode("update", "--tasks", "absent.csv")
