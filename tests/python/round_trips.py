"""Sums up the requests that a bucket's proxy has recorded."""


def round_trips(requests):
    """The longest chain of requests in which each began after the one before it had ended."""
    count, free_at = 0, float("-inf")
    for request in sorted((request for request in requests if request.ended), key=lambda request: request.ended):
        if request.began >= free_at:
            count, free_at = count + 1, request.ended
    return count
