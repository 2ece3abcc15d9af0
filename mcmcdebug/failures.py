"""Turn a failure of the user's code into a finding."""

from mcmcdebug.errors import UserCodeError
from mcmcdebug.results import Finding
from mcmcdebug.study import Study
from mcmcdebug.values import show


def failure(study: Study, error: UserCodeError, check: str) -> Finding:
    """Report a crash, a hang or an unusable result, and see that the culprit is not called again."""
    study.broken.add(error.culprit)
    study.hung |= error.hung
    known = error.params is not None or error.data is not None
    return Finding(
        severity="fault",
        kind="code",
        check=check,
        culprit=error.culprit,
        message=f"`{error.culprit}` {error.problem}",
        help=error.help,
        state=show(error.params, error.data) if known else None,
        traceback=error.traceback,
    )
