"""The Monitor panel, which watches the user's own training and explains why it died."""
