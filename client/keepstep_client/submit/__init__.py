"""`keepstep submit`: a script or a project's folder becomes a job, or a sweep."""
