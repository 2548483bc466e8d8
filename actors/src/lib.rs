//! The actors, rules and event types behind Moorline.
