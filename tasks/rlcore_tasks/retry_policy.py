"""When a stage is tried again. This imports no Prefect, since stages also run before that is up."""

import logging

from rlcore.errors import InputError, NonFiniteError, describe
from rlcore.redaction import redact

RETRY_DELAYS = [1.0, 5.0]


def will_retry(name: str, error: BaseException, tries: int) -> bool:
    """A wrong config stays wrong, and the same seed gives the same NaN."""
    if isinstance(error, InputError | NonFiniteError) or tries > len(RETRY_DELAYS):
        return False
    logging.getLogger("rlcore").warning(
        "%s crashed, and is retried from its checkpoint. %s", name, redact(describe(error))
    )
    return True
