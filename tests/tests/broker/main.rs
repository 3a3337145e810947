//! Black-box tests of `millrace server`, in one binary so that they are linked once.

mod versions;
