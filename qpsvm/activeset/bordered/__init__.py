"""The pivot loop on a sparse QP, through a KKT factor that is bordered by the rows that move."""
