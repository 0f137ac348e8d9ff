"""The exceptions that ovbridge raises: one for each of the core's error codes."""


class Error(Exception):
    """The base of every exception that ovbridge raises."""


class InvalidArgumentError(Error, ValueError):
    """An option or an input is not what was expected."""


class UnsupportedOpError(Error):
    """Something cannot run on OpenVINO, and may not fall back to the framework."""


class CheckFailed(Error):
    """A plan does not serve these values. A compiled function handles this itself."""


class FileError(Error, OSError):
    """A file is missing, unreadable or not what it should be."""


class SetupError(Error):
    """A library or a device is missing, or has the wrong version."""


class OpenVINOError(Error):
    """OpenVINO failed to compile a model or to run it."""


class InternalError(Error):
    """A fault in ovbridge itself."""
