import pytest
from sites import GB, Site, record

from galaxy_rf_destinations.models.features import token
from galaxy_rf_destinations.models.packing import Packed


@pytest.fixture
def exported(tmp_path):
    lender = Site(tmp_path / "lender")
    private = {"user": "someone@example.org", "destination_id": "private-cluster", "tool_version": "private-1"}
    jobs = [
        record(
            n,
            tool,
            size=(1 + n % 9) * GB,
            peak=(1 + n % 9) * GB + n,
            parameters={"title": f"private{n % 2}"},
            **private,
        )
        for n in range(200)
        for tool in ("new_here", "timed_here", "known_here")
    ]
    lender.run(
        "import", lender.write([*jobs, *(record(n, "users_own", peak=GB, dynamic_tool_id=1) for n in range(99))])
    )
    assert "of 3 tools" in lender.run("export", "--output", tmp_path / "lent.npz").stdout
    return tmp_path / "lent.npz"


def test_an_export_holds_no_text_or_identity(exported):
    text = str(Packed(exported.read_bytes()).plain)
    assert "total input size" in text
    secrets = ("private", "someone", "title", "users_own", token("someone@example.org"), token("private0"))
    assert [secret for secret in secrets if secret in text] == []


def test_a_site_borrows_only_where_it_has_no_memory_history(site, exported):
    site.configure(borrow_memory_from=str(exported))
    own = [*(record(n, "timed_here") for n in range(50)), *(record(n, "known_here", peak=GB / 10) for n in range(50))]
    assert "Borrowed the memory models of 2 tools" in site.learn(own).stdout
    new, timed, known = site.predict(
        *(record(1, tool, size=5 * GB) for tool in ("new_here", "timed_here", "known_here"))
    )
    assert [(line["source"]["memory"], line["source"]["walltime"]) for line in (new, timed, known)] == [
        ("borrowed", "fallback"),
        ("borrowed", "model"),
        ("model", "model"),
    ]
    assert 5 * 1024 < new["memory_mb"] == timed["memory_mb"] < 10 * 1024
    assert "another site's estimate" in site.run("explain", site.write([record(1, "timed_here")])).stdout


def test_a_site_with_no_history_can_borrow(site, exported):
    site.configure(borrow_memory_from=str(exported))
    site.run("train")
    assert site.predict(record(1, "new_here"))[0]["source"]["memory"] == "borrowed"


def test_a_damaged_export_stops_training_and_leaves_the_live_models(trained, exported):
    exported.write_bytes(exported.read_bytes()[:-999])
    live = (trained.data_dir / "models/live").read_text()
    trained.configure(borrow_memory_from=str(exported))
    assert "lent.npz is unusable" in trained.run("train", exit_code=1).stderr
    assert (trained.data_dir / "models/live").read_text() == live
