"""An export's chat template turns a bare question into the prompt that training used."""

from dataclasses import replace

import pytest

from swarmnode.data.code.rows import CodeTests
from swarmnode.data.tool_calls import ToolCall
from swarmnode.envs.catalog import BUILT_IN
from swarmnode.envs.code.env import CodeEnv
from swarmnode.envs.prompting import Prompting
from swarmnode.envs.rewards.formats import format_of
from swarmnode.envs.tools.builtin import schema
from swarmnode.handover.prompt_template import jinja_template
from swarmnode.model.chat_tokenizer import ChatTokenizer
from swarmnode.types import Message, Question, Turn
from tests.support.models import CHAT_TEMPLATE, make_tokenizer
from tests.support.swarms import STARTER

HOSTILE = '"}}{{ raise_exception("acted") }}{% endif %}%(end)s \\n\r\n\u2028\U0001f600'
TEMPLATES = {
    "plain": CHAT_TEMPLATE,
    "own system": "{% if messages[0].role != 'system' %}<|turn|>system\nBe kind.<|done|>\n{% endif %}"
    + CHAT_TEMPLATE
    + "\n",
    "thinking switch": CHAT_TEMPLATE
    + "{% if add_generation_prompt and enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}",
}
TOOL_TEMPLATE = (
    "{% if tools %}<|turn|>tools\n{{ tools | tojson }}<|done|>\n{% endif %}"
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}{% for call in m.tool_calls %}"
    "[{{ call.function.name }}]{{ call.function.arguments | tojson }}[end]{% endfor %}<|done|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
RULES = [
    {},
    {"answer_format": "bare"},
    {"answer_format": "reasoning", "system_prompt": "Be brief."},
    {"answer_format": "boxed", "thinking": True},
    {"system_prompt": HOSTILE, "instruction": HOSTILE},
]
EXAMPLES = (Message("user", "2 + 2?"), Message("assistant", "4"))


def exported(template, rules):
    manifest, (base, export) = STARTER.model_copy(update=rules), (make_tokenizer(), make_tokenizer())
    base.chat_template = template
    export.chat_template = jinja_template(chat := ChatTokenizer(base, []), Prompting.of(manifest))
    return chat, export, format_of(manifest)


def rendered(tokenizer, *messages, **options):
    chat = [message._asdict() for message in messages]
    return tokenizer.apply_chat_template(chat, tokenize=False, **{"add_generation_prompt": True} | options)


@pytest.mark.parametrize("context", [(), EXAMPLES, (Message("system", "Be bold."), *EXAMPLES)])
@pytest.mark.parametrize("rules", RULES, ids=range(len(RULES)))
@pytest.mark.parametrize("template", TEMPLATES)
def test_a_bare_question_becomes_the_trained_prompt(template, rules, context):
    chat, export, style = exported(TEMPLATES[template], rules)
    prompt = style.prompt(Question("", 0, 0, 0, "Why?", "", context))
    trained = chat.render(prompt.messages, thinking=prompt.thinking) + prompt.opening
    assert rendered(export, *context, Message("user", "Why?")) == trained
    assert rendered(export, *prompt.messages) == trained  # an instruction that is there is not repeated
    assert ChatTokenizer(export, []).prompt(prompt) == chat.prompt(prompt)  # as the --model of another run


@pytest.mark.parametrize("template", TEMPLATES)
def test_the_models_own_template_stays_within_reach(template):
    chat, export, _ = exported(TEMPLATES[template], {})
    asked = Message("user", "Why?")
    assert (
        rendered(export, asked, plain_chat=True) == rendered(chat.tokenizer, asked) != rendered(export, asked)
    )
    whole = {"add_generation_prompt": False}
    assert rendered(export, *EXAMPLES, **whole) == rendered(chat.tokenizer, *EXAMPLES, **whole)


@pytest.mark.parametrize(
    "rules", [{"answer_format": "free"}, {"tasks": (BUILT_IN["code-lists"], BUILT_IN["swaps"])}]
)
def test_a_template_is_left_alone_if_there_is_no_one_prompt_to_add(rules):
    prompting = Prompting.of(STARTER.model_copy(update=rules))
    assert jinja_template(ChatTokenizer(make_tokenizer(), []), prompting) is None


@pytest.mark.parametrize("answer_format", ["free", "short"])
def test_a_bare_question_about_code_becomes_the_trained_prompt(answer_format):
    chat, export, style = exported(
        CHAT_TEMPLATE, {"tasks": (BUILT_IN["code-lists"],), "answer_format": answer_format}
    )
    trained = CodeEnv(Question("", 0, 0, 0, "Sort it.", ""), style, CodeTests(), None).reset(0)
    assert rendered(export, Message("user", "Sort it.")) == chat.prompt_text(trained)


@pytest.mark.parametrize("is_native", [False, True])
def test_the_tools_travel_in_the_template_and_a_result_continues_as_in_training(is_native):
    base, export = make_tokenizer(), make_tokenizer()
    base.chat_template = TOOL_TEMPLATE if is_native else CHAT_TEMPLATE
    prompting = Prompting(answer_format="boxed", max_new_tokens=9, tools=(schema("calculator"),))
    export.chat_template = jinja_template(chat := ChatTokenizer(base, []), prompting)
    prompt = replace(prompting.style.prompt(Question("", 0, 0, 0, "6 * 7?", "")), tools=prompting.tools)
    asked = Message("user", "6 * 7?")
    assert rendered(export, asked) == chat.prompt_text(prompt) and "calculator" in rendered(export, asked)

    call, result = ToolCall("calculator", {"expression": "6 * 7"}), Message("tool", "42")
    trained = base.decode(
        chat.prompt(replace(prompt, turns=(Turn(call.written(), True, observation=(result,)),)))
    )
    calling = {"role": "assistant", "tool_calls": [{"function": call._asdict()}]}
    messages = [asked._asdict(), calling, result._asdict()]
    assert export.apply_chat_template(messages, tokenize=False, add_generation_prompt=True) == trained
