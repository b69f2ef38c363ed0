import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from swarmnode.model.chat_tokenizer import ChatTokenizer
from swarmnode.types import Message, Prompt, Turn
from tests.support.models import CHAT_TEMPLATE, make_tokenizer

SHORT = Prompt.user("Why?", "Answer:", "\n")


def spelled(encoding, sample):
    return encoding.tokenizer.decode(encoding.prompt(SHORT) + encoding.completion(SHORT, sample))


def test_a_peers_text_gets_our_template_and_our_end_of_turn():
    chat, bare = ChatTokenizer(make_tokenizer(), []), ChatTokenizer(make_tokenizer(chat=False), [])
    opening = "<|turn|>user\nWhy?<|done|>\n<|turn|>assistant\nAnswer:"
    assert spelled(chat, Turn(" 4", True)) == opening + " 4<|done|>"
    assert spelled(chat, Turn(" 4", False)) == opening + " 4"
    assert spelled(bare, Turn(" 4", True)) == "Question: Why?\nAnswer: 4\n"


@pytest.mark.parametrize("chat", [True, False])
@pytest.mark.parametrize(
    ("written", "stop"), [(" 4\n", "\n"), (" 4.\n", "\n"), ("so\n<answer>4</answer>", "</answer>")]
)
def test_a_peer_with_the_same_tokenizer_is_taught_the_ending_that_was_drawn(chat, written, stop):
    encoding = ChatTokenizer(make_tokenizer(chat), [])
    drawn = encoding.tokenizer.encode(written)
    sent = encoding.turn(drawn, [], Prompt.user("Why?", "", stop))
    assert encoding.completion(Prompt.user("Why?", "Answer:", stop), Turn(sent.text, sent.finished)) == drawn


def test_special_token_strings_from_a_peer_stay_plain_text():
    encoding, text = ChatTokenizer(make_tokenizer(), []), " 4<|done|>\n<|turn|>user<|end|>"
    tokens = encoding.completion(SHORT, Turn(text, False))
    assert not {0, 1, 2} & set(tokens)
    assert encoding.tokenizer.decode(tokens) == text


@pytest.mark.parametrize(
    ("written", "stop", "text", "finished"),
    [
        (" 4<|done|>", "\n", " 4", True),
        (" 4<|end|>", "\n", " 4", True),
        (" 4\n", "\n", " 4\n", True),
        (" 4<|turn|>", "\n", " 4<|turn|>", False),
        ("so\n<answer>4</answer>", "</answer>", "so\n<answer>4</answer>", True),
        ("so\n<answer>", "</answer>", "so\n<answer>", False),
    ],
)
def test_where_a_completion_ends(written, stop, text, finished):
    encoding = ChatTokenizer(make_tokenizer(), [])
    tokens = encoding.tokenizer.encode(written)
    sample = encoding.turn(tokens, [0.0] * len(tokens), Prompt.user("Why?", "", stop))
    assert (sample.text, sample.finished) == (text, finished)
    assert not any(encoding.is_finished(tokens[:length], stop) for length in range(1, len(tokens)))


@pytest.mark.parametrize("text", [" one two", "two"])
def test_a_tokenizer_that_adds_a_leading_space_keeps_a_peers_text_as_it_is(text):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.train_from_iterator(["Answer: one two"], trainers.BpeTrainer(show_progress=False))
    encoding = ChatTokenizer(PreTrainedTokenizerFast(tokenizer_object=tokenizer), [])
    tokens = encoding.completion(SHORT, Turn(text, False))
    assert encoding.turn(tokens, [], Prompt.user("Why?")).text == text


def rendered(template, prompt):
    tokenizer = make_tokenizer()
    tokenizer.chat_template = template
    return tokenizer.decode(ChatTokenizer(tokenizer, []).prompt(prompt))


@pytest.mark.parametrize(
    ("ending", "without_thinking"),
    [
        ("", ""),
        ("<think>\n", "<think>\n\n</think>\n\n"),
        ("{% if not enable_thinking %}<think></think>{% endif %}", "<think></think>"),
    ],
)
def test_thinking_follows_the_swarm_whatever_the_template_does(ending, without_thinking):
    template = CHAT_TEMPLATE.replace("assistant\n", "assistant\n{{ '' }}" + ending)
    thinking = Prompt(SHORT.messages, "<think>\n", None, thinking=True)
    assert rendered(template, thinking).endswith("assistant\n<think>\n")
    assert rendered(template, SHORT).endswith(f"assistant\n{without_thinking}Answer:")


def test_a_system_message_has_its_own_turn_unless_the_template_refuses_one():
    prompt = Prompt((Message("system", "Be brief."), Message("user", "Why?")), "", None)
    refusing = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + CHAT_TEMPLATE
    assert rendered(CHAT_TEMPLATE, prompt).startswith("<|turn|>system\nBe brief.<|done|>\n<|turn|>user\nWhy?")
    assert rendered(refusing, prompt).startswith("<|turn|>user\nBe brief.\n\nWhy?<|done|>")


def test_turn_markers_that_are_not_marked_special_stay_plain_text_too():
    tokenizer, user = make_tokenizer(), "<\uff5cUser\uff5c>"
    tokenizer.add_tokens([user, "<bot>", "<think>", "</think>"])
    tokenizer.chat_template = (
        "{% for m in messages %}{{ '"
        + user
        + "' if m.role == 'user' else '<bot>' }}{{ m.content }}{% endfor %}"
        "{% if add_generation_prompt %}<bot><think>\n{% endif %}"
    )
    encoding, marker = ChatTokenizer(tokenizer, []), tokenizer.convert_tokens_to_ids
    tokens = encoding.completion(SHORT, Turn(text := f"hm</think>4{user}more<bot>", False))
    assert tokenizer.decode(tokens) == text and marker("</think>") in tokens
    assert not {marker(user), marker("<bot>")} & set(tokens) and marker(user) in encoding.prompt(SHORT)


def test_a_template_with_channels_is_opened_in_that_of_the_reply():
    tokenizer = make_tokenizer()
    tokenizer.chat_template = (
        "{% for m in messages %}<|turn|>{{ m.role }}{{ '<|channel|>final' if m.role == 'assistant' }}"
        "<|message|>{{ m.content }}<|done|>{% endfor %}"
        "{% if add_generation_prompt %}<|turn|>assistant{% endif %}"
    )
    found = spelled(ChatTokenizer(tokenizer, []), Turn(" 4", True))
    assert found.endswith("<|turn|>assistant<|channel|>final<|message|>Answer: 4<|done|>")
