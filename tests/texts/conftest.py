import pytest


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    from tests.texts import bases

    return bases.encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def decoder(tmp_path_factory):
    from tests.texts import bases

    return bases.decoder(tmp_path_factory.mktemp("decoder"))
