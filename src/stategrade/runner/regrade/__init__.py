"""Apply today's checks to stored attempts."""
