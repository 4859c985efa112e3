"""`tumorscope predict`."""

from collections.abc import Generator, Iterable
from contextlib import closing
from pathlib import Path

from tumorscope.inference.finding import Finding
from tumorscope.inference.model import Input, Model
from tumorscope.utils.errors import UsageError
from tumorscope.utils.files import PathArg


def predict(
    inputs: Iterable[Input] | Input,
    *,
    model: PathArg | Model | None = None,
    out: PathArg | None = None,
    resume: bool = False,
) -> list[Finding]:
    """Return one finding per image or study.

    >>> tumorscope.predict(["a.jpg", "study/"], out="findings")[0].status

    Args:
        inputs: Files, directories, zips, or images and arrays in memory.
        model: A model file, a run or a loaded model. By default the shipped model.
        out: A new directory for overlays, masks, tables and a report.
        resume: Continue in `out`, and read only the inputs that are unfinished or have changed.
    """
    loaded = model if isinstance(model, Model) else Model(model)
    with closing(stream_findings(inputs, loaded, out, resume=resume)) as findings:
        return list(findings)


def stream_findings(
    inputs: Iterable[Input] | Input, model: Model, out: PathArg | None, *, resume: bool = False
) -> Generator[Finding, None, None]:
    """Yield each finding as soon as it is ready. The arguments are those of `predict`."""
    if out is not None:
        from tumorscope.reporting.resumable_prediction import predict_into_directory

        yield from predict_into_directory(inputs, model, Path(out), resume=resume)
    elif resume:
        raise UsageError("--resume needs the --out of the prediction to continue.")
    else:
        yield from model.predict_many(inputs)
