"""Opens SQLite files in write-ahead mode. Each has its format version in `PRAGMA user_version`."""

import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path

from riser_models.errors import InputError

BUSY_SECONDS = 1.0  # How long a write waits for another program to release its lock.
Migration = Callable[[sqlite3.Connection], None]


def open_database(
    path: Path, schema: str, format_version: int, migrations: Sequence[Migration] = ()
) -> sqlite3.Connection:
    """Open a file for writing, after creating or upgrading it in one transaction.

    The first of `migrations` turns format 1 into format 2, and so on.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        database = sqlite3.connect(path, check_same_thread=False, timeout=BUSY_SECONDS)
        database.row_factory = sqlite3.Row
        try:
            stored = stored_format(database, path, format_version)
            if stored == 0:
                database.execute("PRAGMA journal_mode = WAL")
                database.executescript(f"BEGIN; {schema} PRAGMA user_version = {format_version}; COMMIT;")
            elif stored < format_version:
                with database:
                    database.execute("BEGIN IMMEDIATE")
                    for migrate in migrations[stored - 1 :]:
                        migrate(database)
                    database.execute(f"PRAGMA user_version = {format_version}")
        except BaseException:
            database.close()
            raise
    except sqlite3.Error as error:
        raise InputError(f"cannot open {path}: {error}") from error
    return database


def open_read_only(path: Path) -> sqlite3.Connection:
    """Open a file with no need of write permission, which SQLite usually wants for FILE-wal and FILE-shm.

    Without FILE-shm nobody has the file open for writing, so it is read without locks.
    """
    uri = f"{path.absolute().as_uri()}?mode=ro"
    if side_file(path, "shm").exists():
        database = sqlite3.connect(uri, uri=True)
    elif side_file(path, "wal").exists():
        database = sqlite3.connect(f"{uri}&vfs=unix-none", uri=True)
        database.execute("PRAGMA locking_mode = EXCLUSIVE")  # Keeps the index of the log in memory.
    else:
        database = sqlite3.connect(f"{uri}&immutable=1", uri=True)
    database.row_factory = sqlite3.Row
    return database


def side_file(path: Path, ending: str) -> Path:
    return Path(f"{path.resolve()}-{ending}")


def stored_format(database: sqlite3.Connection, path: Path, newest_known: int) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > newest_known:
        raise InputError(f"{path} has format {version}; upgrade riserd to open it")
    return version
