"""Whether a captured program is the model that its author wrote, and what to say where it is not."""
