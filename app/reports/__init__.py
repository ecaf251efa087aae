"""Results as documents: a page of HTML, Markdown for a bug report, or CSV."""
