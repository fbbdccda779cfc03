"""The list of domains. `chesslm/__init__.py` hands it to the core, which imports none of them."""

DOMAINS = {
    "chess": "chesslm.domains.chess:DOMAIN",
    "math": "chesslm.domains.math:DOMAIN",
}
