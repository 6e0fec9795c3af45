"""All that a model opens as, in a form that JSON can hold."""

import anyweights
from support import run, run_json


def nested(value):
    if hasattr(value, "tolist"):
        return {"array": value.tolist(), "dtype": str(value.dtype)}
    if isinstance(value, dict):
        return {type(value).__name__: [[repr(key), nested(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return {type(value).__name__: [nested(item) for item in value]}
    if isinstance(value, anyweights.Record):
        return {value.type: nested(value.state)}
    return repr(value)


def contents(path, scratch):
    listing = run_json("inspect", path, "--hash")
    tensors = [[each["name"], each.get("tied_to"), each["sha256"]] for each in listing["tensors"]]
    found = {"digest": listing["digest"], "checksummed": anyweights.verify(path).checksummed}
    if "general.architecture" not in listing["metadata"]:
        return found | {"tensors": tensors, "state": nested(anyweights.load(path))}
    run("convert", path, f"{scratch}/{path.name}/")
    config = (scratch / path.name / "config.json").read_text()
    return found | {"config": config, "restored": anyweights.digest(scratch / path.name)}
