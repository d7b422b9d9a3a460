SELECT pg_catalog.max(version) FROM "@schema@".agui_migrations
