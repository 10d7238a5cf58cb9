"""Types that the store persists."""
