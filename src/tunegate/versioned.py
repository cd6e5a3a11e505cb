"""Moved to `model.versioned` and `store.records`."""

from tunegate.model.versioned import FORMAT, Versioned
from tunegate.store.records import as_stored, read_record, write_record, write_records

__all__ = ["FORMAT", "Versioned", "as_stored", "read_record", "write_record", "write_records"]
