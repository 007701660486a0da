def rack():
    return {"rack": {"row": 7}}
