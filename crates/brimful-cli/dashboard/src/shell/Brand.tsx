export const Brand = () => (
  <>
    <svg class="logo" viewBox="0 0 24 24" aria-hidden="true">
      <path d="M3 3h18l-2.3 17.3a2 2 0 0 1-2 1.7H7.3a2 2 0 0 1-2-1.7z" opacity="0.3" />
      <path d="M3.5 6.8c3-2 5.5-1.5 8.5 0s5.5 1.6 8.6-.6l-1.9 14.1a2 2 0 0 1-2 1.7H7.3a2 2 0 0 1-2-1.7z" />
    </svg>
    Brimful
  </>
);
