"""What only a store on a volume can run into."""

import os

import pytest

from keepstep_agent.storage.location import Location
from keepstep_agent.storage.volume import VolumeStore


@pytest.fixture
def store(tmp_path):
    return VolumeStore(Location(str(tmp_path)))


def after_each_link(monkeypatch, then):
    link = os.link
    monkeypatch.setattr(os, "link", lambda *paths: (link(*paths), then()))


def test_an_object_that_its_reader_removes_at_once_was_created(store, monkeypatch):
    after_each_link(monkeypatch, lambda: store.remove_folder("answers"))
    assert store.create("answers/1", b"whole")


def test_so_was_one_whose_link_nfs_has_sent_twice(store, monkeypatch):
    def refuse():
        raise FileExistsError

    after_each_link(monkeypatch, refuse)
    assert (store.create("claim", b"first"), store.create("claim", b"second")) == (True, False)
    assert store.read("claim") == b"first"
