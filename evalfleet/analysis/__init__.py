"""From stored rows to scores, comparisons and reports. Needs neither Ray nor a task's code."""
