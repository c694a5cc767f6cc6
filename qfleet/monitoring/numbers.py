"""Numbers that may be missing, and how they read."""

from typing import Literal

Unit = Literal["count", "number", "share", "bytes", "seconds"]


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def show(value: float | None, unit: Unit = "number") -> str:
    if value is None:
        return "-"
    if unit == "share":
        return f"{value:.0%}"
    if unit == "seconds":
        return _duration(value)
    steps = ("B", "kB", "MB", "GB", "TB") if unit == "bytes" else ("", "k", "M", "B", "T")
    power = 0
    while abs(value) >= 999.5 and power < len(steps) - 1:
        value, power = value / 1000, power + 1
    return f"{value:.3g}{' ' * (unit == 'bytes')}{steps[power]}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _duration(seconds: float) -> str:
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days or hours:
        return f"{days}d {hours}h" if days else f"{hours}h {minutes:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{rest} s"
