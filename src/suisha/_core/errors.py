"""Suisha's exceptions."""

from collections.abc import Sequence


class SuishaError(Exception):
    """The base of all of Suisha's errors."""


class ConfigError(SuishaError, ValueError):
    """A setting, an option or a declaration cannot work."""


class ArgumentError(SuishaError, TypeError):
    """A job's arguments, or a message's body, do not fit the declared types."""


class UnknownArgument(ArgumentError):
    """An argument that this version of the job does not have, though a newer one may."""


class JobTimeout(SuishaError, TimeoutError):
    """A handler was stopped by its `timeout`."""


class BrokerError(SuishaError):
    """The broker refused a request, or could not be reached.

    `code` is SQS's name for the error, and `transient` says whether trying again can help.
    """

    def __init__(
        self, message: str, *, code: str = "", transient: bool = False, maybe_applied: bool = False
    ) -> None:
        super().__init__(message)
        self.code = code
        self.transient = transient
        self.maybe_applied = maybe_applied
        """The request may have taken effect all the same."""


class EnqueueError(SuishaError):
    """The broker did not confirm a message.

    `maybe_sent` is true when the outcome is unknown, so that sending again may make a duplicate.
    After a call with many items, `sent` and `uncertain` hold the positions, from 0, of those
    that were confirmed and those whose outcome is unknown. No other item was sent.
    """

    def __init__(
        self,
        message: str,
        *,
        maybe_sent: bool = False,
        sent: Sequence[int] = (),
        uncertain: Sequence[int] = (),
    ) -> None:
        super().__init__(message)
        self.maybe_sent = maybe_sent
        self.sent = list(sent)
        self.uncertain = list(uncertain)


class StoreError(SuishaError):
    """The store refused a request, or could not be reached."""


class JobFailed(SuishaError):
    """The job whose result was asked for has failed, and will not be retried."""


class JobCancelled(SuishaError):
    """The job whose result was asked for has been cancelled."""


class StepFailed(SuishaError):
    """A workflow's step, or a job that it started, has failed for good.

    `step` is the step's name. `reason` gives the error's class and text, since the error itself
    could not be saved.
    """

    def __init__(self, step: str, reason: str) -> None:
        super().__init__(step, reason)
        self.step = step
        self.reason = reason

    def __str__(self) -> str:
        return f'Step "{self.step}" failed. {self.reason}'


class ResultTimeout(SuishaError, TimeoutError):
    """The job whose result was asked for has not finished in time."""


class UnfinishedRecords(SuishaError):
    """Fails a Lambda invocation on purpose, so that Lambda deletes none of its records."""


def describe(error: BaseException) -> str:
    """Return `Type: text`, even for an exception whose `__str__` is broken."""
    try:
        text = str.__str__(str(error))
    except BaseException:
        text = "(unprintable)"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
