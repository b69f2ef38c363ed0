"""Predictions for questions in memory."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from swarmnode.config.settings import load_settings
from swarmnode.data.importing import read_questions
from swarmnode.eval.weights import choose_weights, weights_to_ask
from swarmnode.handover.predict import Predictor
from swarmnode.notebook.inputs import write_rows
from swarmnode.storage.checkpoints import WhichWeights
from swarmnode.storage.home import Home


def predictor_for(given: Mapping[str, object], which: WhichWeights = "result") -> Predictor:
    """The model that `given` names, or else the home's. SWARMNODE_MODEL is for training, and is not used."""
    settings = load_settings(given)
    adapter, model = (str(given[name]) if given.get(name) else None for name in ("from_adapter", "model"))
    find = weights_to_ask if adapter or model else choose_weights
    return Predictor(find(Home(settings.home), adapter, model, which), settings)


def answers_to(questions: Any, predictor: Predictor, given: Mapping[str, object]) -> Any:
    """The answer to one text, or a list of answers to several texts or rows. None stands for no answer."""
    if isinstance(questions, str):
        return answers_to([questions], predictor, given)[0]
    settings = load_settings(given)
    is_table = hasattr(questions, "columns") or hasattr(questions, "column_names")
    if isinstance(questions, Iterable) and not (is_table or isinstance(questions, Mapping)):
        if not (questions := list(questions)):
            return []
        column = settings.question_column or "question"
        questions = [one if isinstance(one, Mapping) else {column: one} for one in questions]
    with tempfile.TemporaryDirectory() as folder:
        rows = list(read_questions(str(write_rows(questions, Path(folder, "questions"))), settings))
    return [one.answer for one in predictor.predict([(row.question, row.context) for row, _ in rows])]
