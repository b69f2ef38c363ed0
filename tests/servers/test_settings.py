"""A server's address is checked when it is typed, and a home shows and forgets its budget."""

import pytest

from swarmnode.config.settings import load_settings
from swarmnode.errors import SwarmnodeError
from swarmnode.node.startup.remembered import forget, stored_flags
from swarmnode.storage.home import Home


@pytest.mark.parametrize("url", ["http://localhost:PORT/v1", "http://localhost:80000", "http://[::1/v1"])
def test_an_address_with_a_bad_port_or_host_is_refused(url):
    with pytest.raises(SwarmnodeError, match="give a URL like"):
        load_settings({"judge": url})


@pytest.mark.parametrize("url", ["http://localhost:8000", "http://[::1]:8000/v1", "https://a.example/api/v1"])
def test_ordinary_addresses_are_taken(url):
    assert load_settings({"judge": url}).judge == url


@pytest.mark.parametrize("names", [["--token-budget"], None])
def test_a_budget_is_among_the_remembered_flags(names, tmp_path):
    (home := Home(tmp_path / "home")).make()
    home.ledger.set_budget(5000)
    assert stored_flags(home) == {"join": {"token_budget": 5000}}
    forget(home, names)
    assert stored_flags(home) == {} and home.ledger.spend().budget is None
