"""The icons, the style sheet, data tables, and the sample's recording."""
