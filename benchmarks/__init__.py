"""Speed beside the fastest peers. See docs/performance.md."""
