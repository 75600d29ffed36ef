import pwd
from pathlib import Path


def make_public_directory(path: Path) -> None:
    """Galaxy's user must be able to reach the models, whatever the umask of the account that trains."""
    if not path.is_dir():
        make_public_directory(path.parent)
        path.mkdir(exist_ok=True)
        path.chmod(0o755)


def account_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
