"""SQLSpec's memory and session services on PostgreSQL, for `sqlspec+postgresql://` URIs."""

import asyncio
from typing import Any

from adk_function.errors import require_extra

with require_extra("postgres"):
    from sqlspec.adapters.asyncpg import AsyncpgConfig
    from sqlspec.adapters.asyncpg.adk import AsyncpgADKStore
    from sqlspec.adapters.cockroach_asyncpg.adk import CockroachAsyncpgADKMemoryStore
    from sqlspec.extensions.adk import SQLSpecMemoryService, SQLSpecSessionService

SCHEMA_LOCK_SQL = "SELECT pg_advisory_xact_lock(hashtext('adk_function tables'))"
SEARCH_SQL = """
    SELECT memory.*, NULL AS embedding
    FROM adk_memory AS memory, CAST(
        replace(plainto_tsquery('english', $3)::text, ' & ', ' | ') AS tsquery
    ) AS words
    WHERE app_name = $1 AND user_id = $2 AND scope = 'user'
        AND to_tsvector('english', content_text) @@ words
    ORDER BY ts_rank(to_tsvector('english', content_text), words) DESC, timestamp DESC
    LIMIT 20
"""


def memory_service(uri: str) -> SQLSpecMemoryService:
    """Create the memory service for `uri`. It connects on first use."""
    return SQLSpecMemoryService(create_lazy_store(MemoryStore, uri))


def session_service(uri: str) -> SQLSpecSessionService:
    """Create the session service for `uri`, for ADK's own server."""
    return SQLSpecSessionService(create_lazy_store(AsyncpgADKStore, uri))


class MemoryStore(CockroachAsyncpgADKMemoryStore):
    """A memory store for plain PostgreSQL. SQLSpec's PostgreSQL store requires pgvector."""

    async def search_entries(  # type: ignore[override]
        self, query: str, app_name: str, user_id: str, **_: Any
    ) -> list[Any]:
        """Find entries that match any word of `query`. SQLSpec's search requires every word."""
        async with self.config.provide_connection() as connection:
            rows = await connection.fetch(
                SEARCH_SQL, app_name, user_id, query[:2000].replace("\0", "")
            )
        return [dict(row) for row in rows]


def create_lazy_store(store_class: Any, uri: str) -> Any:
    """Create a `store_class` instance for `uri` that initializes itself on first use."""
    config = AsyncpgConfig(
        connection_config={
            "dsn": "postgresql:" + uri.partition(":")[2],
            "min_size": 1,
            "max_size": 5,
        },
        extension_config={"adk": {"memory_use_fts": True}},
    )
    return LazyStore(store_class(config))


class LazyStore:
    """A store proxy that creates the pool and tables on first use, on the server's event loop."""

    def __init__(self, store: Any) -> None:
        self.store = store
        self.is_initialized = False
        self.lock = asyncio.Lock()

    def __getattr__(self, method: str) -> Any:
        async def call_store(*args: Any, **kwargs: Any) -> Any:
            await self.ensure_tables()
            return await getattr(self.store, method)(*args, **kwargs)

        return call_store

    async def ensure_tables(self) -> None:
        """Create the tables, once."""
        async with self.lock:
            if self.is_initialized:
                return
            # CREATE TABLE IF NOT EXISTS fails if another instance runs it concurrently.
            async with (
                self.store.config.provide_connection() as connection,
                connection.transaction(),
            ):
                await connection.execute(SCHEMA_LOCK_SQL)
                await self.store.create_tables()
            self.is_initialized = True
