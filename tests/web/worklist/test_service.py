import threading

from web.support import (
    TIMEOUT_SECONDS,
    WorklistClient,
    create_client,
    encode_slice,
    list_uploads,
    save_study,
    wait_until,
)

from tumorscope.web.access import Limits


def build_files(*names):
    return [("files", (name, encode_slice())) for name in names]


def test_uploads_accumulate_and_a_retry_adds_nothing(worklist):
    for _ in range(2):
        worklist.upload(build_files("a.png", "b.png"), "1" * 32)
    worklist.upload([("files", ("notes.txt", b"hello"))])
    entries = worklist.wait_for_entries()
    assert [entry["name"] for entry in entries] == ["a.png", "b.png", "notes.txt"]
    assert [entry["has_image"] for entry in entries] == [True, True, False]
    assert len({entry["csv_header"] for entry in entries}) == 1


def test_a_poll_returns_only_what_changed(worklist):
    worklist.add(build_files("a.png", "b.png", "c.png"))
    state = worklist.request("GET").json()
    first, second, _ = state["entries"]
    worklist.correct(first, "accept")
    worklist.request("DELETE", f"/scans/{second['id']}")
    parameters = {"instance": state["instance"], "since": state["revision"]}
    update = worklist.request("GET", params=parameters).json()
    assert [entry["name"] for entry in update["entries"]] == ["a.png"]
    assert update["removed"] == [second["id"]]
    after_restart = worklist.request("GET", params=parameters | {"instance": "other"}).json()
    assert len(after_restart["entries"]) == 2


def test_clients_cannot_see_or_change_each_others_scans(worklist):
    entry = worklist.add(build_files("a.png"))
    other = WorklistClient(worklist.client)
    assert other.request("GET").json()["entries"] == []
    assert other.get(entry, "mask").status_code == 404
    assert other.request("DELETE", f"/scans/{entry['id']}").status_code == 404
    other.request("DELETE")
    assert worklist.get(entry, "mask").status_code == 200
    assert worklist.client.get("/api/worklist").status_code == 422


def test_clearing_deletes_the_files(worklist, tmp_path, list_temporary_files):
    entry = worklist.add(list_uploads(save_study(tmp_path / "study")))
    worklist.correct(entry, "reject_lesion", lesion=1)
    worklist.request("GET", "/export").raise_for_status()
    directory = worklist.request("GET", "/settings").json()["directory"]
    assert {str(path).startswith(directory) for path in list_temporary_files()} == {True}
    worklist.request("DELETE")
    assert not list_temporary_files()
    assert worklist.get(entry, "view").status_code == 404


def test_clearing_during_a_batch_stops_it(
    worklist, threshold_model, monkeypatch, tmp_path, list_temporary_files
):
    released = threading.Event()
    read = threshold_model.read
    names = []

    def read_slowly(source):
        names.append(source.name)
        result = read(source)
        assert released.wait(TIMEOUT_SECONDS)
        return result

    monkeypatch.setattr(threshold_model, "read", read_slowly)
    worklist.upload([field for name in "ab" for field in list_uploads(save_study(tmp_path / name))])
    wait_until(lambda: names)
    worklist.request("DELETE")
    released.set()
    worklist.add(list_uploads(save_study(tmp_path / "c")))
    assert names == ["a", "c"]
    worklist.request("DELETE")
    assert not list_temporary_files()


def test_an_unexpected_error_fails_only_its_scan(worklist, threshold_model, monkeypatch):
    read = threshold_model.read
    monkeypatch.setattr(
        threshold_model, "read", lambda source: 1 / 0 if source.name == "a.png" else read(source)
    )
    worklist.upload(build_files("a.png", "b.png"))
    first, second = (entry["finding"] for entry in worklist.wait_for_entries())
    assert (first["message"], second["status"]) == ("a.png: division by zero", "ok")


def test_the_number_of_stored_scans_is_limited(threshold_model, list_temporary_files):
    with create_client(threshold_model, limits=Limits(worklist_scans=1)) as client:
        response = WorklistClient(client).upload(build_files("a.png", "b.png"))
        assert response.status_code == 507 and "at most 1 scans" in response.text
        assert not list_temporary_files()
