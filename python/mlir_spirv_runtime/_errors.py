"""The exceptions of the runtime."""


class Error(Exception):
    """The base class of the runtime's exceptions."""


class ProgramError(Error, ValueError):
    """The bytes are not a program that this version can read."""


class DeviceError(Error, RuntimeError):
    """A device is missing, closed or out of memory, lacks a feature, or its driver failed."""


class UnfitDeviceError(DeviceError):
    """The device lacks a feature or a resource that a program needs, or gives wrong results."""


class ArgumentTypeError(Error, TypeError):
    """A call has the wrong number of arguments, or one of the wrong type or dtype."""


class ArgumentValueError(Error, ValueError):
    """An argument has the right type, but a shape, size or value that cannot be used."""


class KernelAssertionError(ArgumentValueError):
    """A `cf.assert` on the data of the arguments failed on the device."""
