"""The review page, and the index of a cohort."""
