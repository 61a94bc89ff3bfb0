"""Checks each op's result, then times it beside its floor, its limits and its peers."""
