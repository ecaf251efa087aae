from weighbridge.app.state.description import named_fields, named_line, named_tokens, split_at_tokens
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.description import ConfigField, ConfigFile, SpecialToken


def finding(message, file="config.json"):
    return Finding("error", Code.BAD_CONFIG, file, message, "")


def tokens(*texts):
    return [SpecialToken(text, number, (), False, False, True) for number, text in enumerate(texts)]


def test_a_field_is_marked_only_if_the_finding_cannot_mean_another():
    paths = ("size", "vocab_size", "text.hidden_size", "vision.hidden_size", "text.rope_theta", "text.type", "text.b")
    config = ConfigFile("config.json", tuple(ConfigField(tuple(path.split(".")), "1") for path in paths), True)
    findings = [
        finding("hidden_size, rope_theta and vocab_size have the wrong type, like text.b."),
        finding("size", "x"),
    ]
    assert {".".join(path) for path in named_fields(config, findings)} == {"vocab_size", "text.rope_theta", "text.b"}


def test_a_token_that_is_a_plain_word_is_marked_only_if_its_id_is_given():
    named = named_tokens(tokens("<a>", "<b>", "turn", "stop"), [finding("A turn ends with <a>, not stop (id 3).")])
    assert named.keys() == {0, 3}


def test_a_text_is_split_at_the_longest_token_and_never_at_whitespace():
    pieces = split_at_tokens("[A][A]x  [A]", tokens("[A]", "[A]x", "  "))
    assert [(text, token and token.id) for text, token in pieces] == [("[A]", 0), ("[A]x", 1), ("  ", None), ("[A]", 0)]


def test_a_syntax_error_names_its_line():
    assert named_line([finding("It has no end."), finding("apply_chat_template fails on line 12: no.")]) == 12
