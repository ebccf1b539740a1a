"""The results database: schema, migrations and queries. All SQL lives here."""
