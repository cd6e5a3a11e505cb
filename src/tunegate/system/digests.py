"""A short name for a value. Stored files hold these, so the rule cannot change."""

import hashlib

import msgspec


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]
