import pytest

from tests.ops.building import build


@pytest.fixture(scope="package")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("ops") / "libkernels.so")
