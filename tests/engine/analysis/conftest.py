from support.text_model_fixtures import folder, saved_text_model  # noqa: F401
