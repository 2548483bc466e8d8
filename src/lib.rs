//! Moorline.
