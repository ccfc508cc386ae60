"""Evaluation of CEL conditions. Errors are returned as messages, never raised."""

import logging
from typing import Any

from approvals.rules.cel.interpreter import Interpreter, StepLimitError
from approvals.rules.cel.syntax import ParseError, parse_expression
from approvals.rules.cel.values import EvaluationError
from approvals.rules.negative_numbers import BoundTracer
from tools.results import sanitize_text

logger = logging.getLogger(__name__)

NOT_BOOLEAN_MESSAGE = "The condition is neither true nor false."


class ConditionEvaluator:
    def __init__(self, variables: dict[str, Any]) -> None:
        self.variables = variables
        # The steps of all evaluations so far. Each evaluation has its own limit.
        self.step_count = 0

    def __call__(self, condition: str) -> tuple[bool, str]:
        """Return `(is_match, error_message)` for `condition`. An evaluation error counts as a match."""
        if not condition:
            return True, ""
        interpreter = Interpreter(self.variables)
        try:
            result = interpreter.evaluate_node(parse_expression(condition), {})
        except Exception as error:
            return True, _format_error(error)
        finally:
            self.step_count += interpreter.step_count
        return (result, "") if isinstance(result, bool) else (True, NOT_BOOLEAN_MESSAGE)

    def find_unbounded_argument(self, condition: str) -> tuple[str, str]:
        """Return `(path, error_message)` for a negative argument that the true `condition` bounds only from above."""
        if not condition:
            return "", ""
        tracer = BoundTracer(parse_expression(condition), self.variables)
        try:
            return sanitize_text(tracer.find_unbounded_argument()[:100]), ""
        except Exception as error:
            return "", _format_error(error)
        finally:
            self.step_count += tracer.step_count


def _format_error(error: Exception) -> str:
    if isinstance(error, ParseError | EvaluationError | StepLimitError):
        return sanitize_text(str(error))
    logger.error("Condition evaluation raised an unexpected exception.", exc_info=error)
    return f"The condition failed with {type(error).__name__}."
