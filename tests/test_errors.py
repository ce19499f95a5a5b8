import copy
import pickle

import pytest

from dpe_cli.errors import DpeError, Message, Parameter, format_exception, format_with_flags


@pytest.mark.parametrize(
    ("parameter", "python_spelling", "flag"),
    [
        (Parameter("noise"), "noise", "--noise"),
        (Parameter("t_max"), "t_max", "--t-max"),
        (Parameter("lambda_"), "lambda_", "--lambda"),
        (Parameter("t_max", 0), "t_max=0", "--t-max 0"),
        (Parameter("stages", 1), "stages=1", "--stages 1"),
        (Parameter("strength", 0.5), "strength=0.5", "--strength 0.5"),
        (Parameter("method", "paper"), "method='paper'", "--method paper"),
        (Parameter("invert_mask", True), "invert_mask=True", "--invert-mask"),
    ],
)
def test_parameter_has_a_python_and_a_flag_spelling(parameter, python_spelling, flag):
    error = DpeError("set ", parameter, " first")
    assert str(error) == f"set {python_spelling} first"
    assert format_with_flags(error.message) == f"set {flag} first"


def test_text_parts_are_never_rewritten():
    message = Message("t_max.png {t_max} %s: set ", Parameter("t_max"))
    assert format_with_flags(message) == "t_max.png {t_max} %s: set --t-max"
    assert format_with_flags("t_max") == "t_max"


def create_nested_error():
    inner = DpeError("raise ", Parameter("t_max"))
    return DpeError("a.png: ", DpeError(Parameter("reference"), ": ", inner.message).message)


@pytest.mark.parametrize(
    "transfer",
    [
        lambda value: value,
        copy.copy,
        copy.deepcopy,
        lambda value: pickle.loads(pickle.dumps(value)),
    ],
    ids=["identity", "copy", "deepcopy", "pickle"],
)
def test_nested_parameters_survive_transfer(transfer):
    error = transfer(create_nested_error())
    assert type(error) is DpeError
    assert str(error) == "a.png: reference: raise t_max"
    for message in (error.message, transfer(error.message)):
        assert message == str(error)
        assert format_with_flags(message) == "a.png: --reference: raise --t-max"


def test_error_is_a_value_error():
    assert issubclass(DpeError, ValueError)


def test_exception_is_formatted_on_one_line():
    assert format_exception(RuntimeError("first\n  second\n")) == "RuntimeError: first second"
