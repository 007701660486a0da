from pathlib import Path


def zone():
    """A grain that changes while none of Salt's own files does."""
    file = Path(globals()["__opts__"]["conf_file"]).with_name("zone")
    return {"zone": file.read_text()} if file.exists() else {}
